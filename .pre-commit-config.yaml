# The tools come from the environment of `make setup`, so that their versions are pinned once and no hook downloads.
exclude: ^tests/.*/corpus/
repos:
  - repo: local
    hooks:
      - { id: ruff, name: ruff, language: system, entry: .venv/bin/ruff check, types: [python] }
      - { id: ruff-format, name: ruff format, language: system, entry: .venv/bin/ruff format --check, types: [python] }
      - { id: mypy, name: mypy, language: system, entry: .venv/bin/mypy, files: ^src/, pass_filenames: false }
      - id: imports
        name: imports point down
        language: system
        entry: .venv/bin/lint-imports
        files: ^src/
        pass_filenames: false
      - id: bash-syntax
        name: bash -n
        language: system
        entry: bash -c 'for script; do bash -n "$script" || exit; done' --
        types: [shell]
      # The files of recipes/lib share their variables, so they are read through the recipes that source them.
      - id: shellcheck
        name: ShellCheck
        language: system
        entry: .venv/bin/shellcheck --check-sourced --enable=check-unassigned-uppercase
        types: [shell]
        exclude: ^recipes/lib/
      - id: shellcheck-lib
        name: ShellCheck of recipes/lib
        language: system
        entry: .venv/bin/shellcheck --check-sourced --enable=check-unassigned-uppercase recipes/qwen2.5-0.5b-cispo/run.sh
        files: ^recipes/lib/
        pass_filenames: false
      - id: merge-conflicts
        name: merge-conflict markers
        language: system
        entry: .venv/bin/check-merge-conflict --assume-in-merge
        types: [text]
      - id: verlkit-check
        name: verlkit check
        language: system
        entry: bash -c '.venv/bin/verlkit check recipes/*/run.sh'
        files: ^recipes/.*\.(sh|toml)$
        pass_filenames: false
      - id: sanitized-logs
        name: logs are sanitized
        language: system
        entry: .venv/bin/verlkit sanitize --check
        files: ^recipes/[^/]+/logs/.*\.jsonl$|\.log(\.gz)?$
      - id: generated-tables
        name: generated tables are fresh
        language: system
        entry: .venv/bin/python -m verlkit.cli.results --check
        files: ^(recipes|results|docs|src)/|^README
        pass_filenames: false
