name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: setup.cfg
      # .ci/run installs these only as root. The runner has a browser already.
      - run: sudo apt-get update -qq
      - run: sudo apt-get install -y -qq --no-install-recommends fonts-noto-cjk texlive-latex-base wordnet-base
      - run: .ci/run
