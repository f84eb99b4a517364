package dump

// Shapes has a value of each type that is written as JSON.
var Shapes = []any{document{}, blockJSON{}, listedJSON{}, Event{}}
