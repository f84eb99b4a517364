version: "2"
run:
  timeout: 10m
linters:
  default: standard
  exclusions:
    rules:
      # Writes to a terminal or a buffer, whose owner sees the error when it flushes.
      - linters: [errcheck]
        text: 'fmt\.Fprint'
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
