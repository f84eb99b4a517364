module github.com/cudaguard/cudaguard

go 1.25.0
