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
    permissions: {contents: read, packages: write}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the version of the crates and of the chart
        run: |
          grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -qx "appVersion: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
      - name: Build the image, and take its static binary for the archive
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
          docker build -f deploy/Dockerfile -t "$image" .
          mkdir -p dist/completions
          docker cp "$(docker create "$image"):/usr/local/bin/certshift" dist/
          dist/certshift generate man dist/man
          for shell in bash fish zsh; do dist/certshift generate completions "$shell" >"dist/completions/certshift.$shell"; done
          cp LICENSE-* deploy/certshift-agent.service dist/
          tar -C dist -czf "certshift-${GITHUB_REF_NAME#v}-linux-$ARCH.tar.gz" .
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"
        env:
          TOKEN: ${{ github.token }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: "*.tar.gz"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Publish the image, the chart and the release
        run: |
          version=${GITHUB_REF_NAME#v} image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version-amd64" "$image:$version-arm64"
          sed -i "s|repository: certshift|repository: $image|" deploy/chart/values.yaml
          helm package deploy/chart --destination dist
          helm push "dist/certshift-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          cp deploy/crds/*.yaml dist/
          sed "s|image: \"certshift:|image: \"$image:|" deploy/certshift.yaml >dist/certshift.yaml
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* SHA256SUMS
