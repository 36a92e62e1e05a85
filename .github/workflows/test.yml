name: test
on:
  push: {branches: [main]}
  pull_request:
  schedule: [{cron: "17 3 * * 1"}]
  workflow_dispatch:
permissions: {contents: read}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    steps:
      # The full tests build earlier releases from the history.
      - uses: actions/checkout@v7
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v3
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      # The tests on real clusters need root. With CI set, a tier that cannot run is a failure.
      - name: Every tier, with the clusters of the lab
        run: |
          git config --global --add safe.directory '*'
          sudo env CI=true "PATH=$PATH" "HOME=$HOME" scripts/test ${FULL:+--full}
        env:
          FULL: ${{ (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch') && 'yes' || '' }}

  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: EmbarkStudios/cargo-deny-action@v2
