version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, misspell, nolintlint, revive, testifylint, unconvert, unparam, usestdlibvars]
  settings:
    misspell:
      mode: restricted
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      checks: [all]
  exclusions:
    # Errors from Close, Remove and printing to a terminal have no useful handling.
    presets: [std-error-handling]
formatters:
  enable: [gci, gofmt]
  settings:
    gci:
      sections: [standard, default, prefix(github.com/goccl/goccl)]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
run:
  allow-parallel-runners: true
