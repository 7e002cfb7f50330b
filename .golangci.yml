version: "2"
run:
  build-tags: [integration]
linters:
  default: standard
  enable: [errorlint, misspell, nilerr, revive, unconvert]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
