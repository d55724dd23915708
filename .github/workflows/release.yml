# A tag such as v1.2.3 becomes a draft release. Run by hand, it only builds the archives.
name: release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {name: linux-x86_64, target: x86_64-unknown-linux-musl, runner: ubuntu-24.04}
          - {name: linux-aarch64, target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm}
          - {name: macos-aarch64, target: aarch64-apple-darwin, runner: macos-15}
          - {name: macos-x86_64, target: x86_64-apple-darwin, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      NAME: ${{ matrix.name }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install the C compiler for musl
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - name: Build
        run: |
          rustup toolchain install 1.95 --profile minimal --target "$TARGET"
          cargo +1.95 build --locked --release --target "$TARGET"
          cp "target/$TARGET/release/cutover" "cutover-$NAME"
      - name: Check that it is static, and deploy the demo with it
        if: runner.os == 'Linux'
        run: |
          file "cutover-$NAME" | grep -E 'static(ally|-pie) linked'
          "./cutover-$NAME" deploy -f examples/hello/deploy.yml
          curl --fail http://127.0.0.1:8080/
          "./cutover-$NAME" host reset --yes -f examples/hello/deploy.yml
      - name: Check that it starts
        if: matrix.name == 'macos-aarch64'
        run: ./cutover-macos-aarch64 validate -f examples/hello/deploy.yml
      - uses: actions/upload-artifact@v4
        with:
          name: cutover-${{ matrix.name }}
          path: cutover-${{ matrix.name }}
          if-no-files-found: error

  pack:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: binaries
          pattern: cutover-*
          merge-multiple: true
      - run: .github/pack.sh binaries archives
      - uses: actions/upload-artifact@v4
        with:
          name: archives
          path: archives
      - name: Draft the release
        if: github.ref_type == 'tag'
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          test "$(binaries/cutover-linux-x86_64 --version)" = "cutover ${GITHUB_REF_NAME#v}"
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes archives/*
