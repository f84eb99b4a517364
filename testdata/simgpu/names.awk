# Reads entries.txt and the lists of names, and writes what `write` asks for:
#   stubs    weak functions that return `result`, for the symbols that no C file defines
#   entries  the table of cuGetProcAddress
#   exports  a version script with the symbols of the driver numbered `version`

function symbol(name, since, per_thread, spelling) {
    if (write == "stubs")
        print "__attribute__((weak)) int " spelling "(void) { return " result "; }"
    if (write == "entries" && name !~ /_(v[0-9]|pt)/)
        print "ENTRY(" name ", " since ", " per_thread ", " spelling ")"
    if (write == "exports" && since + 0 <= version + 0)
        print spelling ";"
}

BEGIN { if (write == "exports") print "{ global:" }
END { if (write == "exports") print "local: *; };" }

/^#/ { next }

FILENAME ~ /entries/ {
    symbol($1, $2, "false", $3)
    if ($4 == "ptsz")
        symbol($1, $2, "true", $3 "_ptsz")
    next
}

{
    for (i = 1; i <= NF; i++)
        symbol($i, 2000, "false", $i)
}
