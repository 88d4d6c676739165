name: Windows

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  msvc:
    runs-on: windows-2022
    timeout-minutes: 45
    defaults:
      run:
        shell: pwsh
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Install torch and the loader
        run: python -m pip install torch==2.13.0 numpy -r tests/requirements.txt
      - name: Build kernel-builder
        run: cargo build --locked
      - name: Build relu with builder.ps1
        run: ./lib/windows/builder.ps1 -Backend cpu -SourceFolder kernels/relu -BuildConfig Release -Build
      - name: Install it into build/
        working-directory: kernels/relu/build
        run: cmake --build . --config Release --target local_install
      - name: Audit it
        run: target/debug/kernel-builder.exe check-abi kernels/relu
      - name: Test it
        # A relative path, because the loader splits this variable at a drive's colon.
        env:
          LOCAL_KERNELS: examples/relu=build
        working-directory: kernels/relu
        run: python -m pytest tests
      - name: Build and run it from a path with odd characters
        run: python tests/slow/host_relu.py target/debug/kernel-builder.exe cpu
