name: release
on:
  push: {tags: ["v*"]}
permissions: {contents: read}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - name: The tag is the version of the crates and of the chart
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -qxF "version: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
          grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: sudo apt-get update && sudo apt-get install -y rpm
      - name: Build the image, the packages and the SBOM
        run: |
          scripts/build-image dist
          CERTSHIFT_MAINTAINER=$GITHUB_REPOSITORY scripts/build-packages dist
          mv dist/image.tar "dist/certshift-${GITHUB_REF_NAME#v}-linux-$ARCH.oci.tar"
        env:
          ARCH: ${{ matrix.arch }}
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.arch }}
          path: dist/certshift?*

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write, id-token: write, attestations: write, artifact-metadata: write}
    defaults:
      run: {shell: "bash -leo pipefail {0}"}
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v8
        with: {path: dist, merge-multiple: true}
      - uses: mamba-org/setup-micromamba@v3
        with:
          environment-name: release
          create-args: crane=0.21.6 cosign=3.0.4 kubernetes-helm=4.2.0
      - run: crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - name: Push and sign the image and the chart
        id: push
        run: scripts/publish dist "ghcr.io/${GITHUB_REPOSITORY,,}" "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts" >>"$GITHUB_OUTPUT"
      - name: Attest the provenance of the image
        uses: actions/attest@v4
        with:
          subject-name: ${{ steps.push.outputs.image }}
          subject-digest: ${{ steps.push.outputs.digest }}
          push-to-registry: true
      - name: Attest the provenance of the files
        uses: actions/attest@v4
        with: {subject-checksums: dist/SHA256SUMS}
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
