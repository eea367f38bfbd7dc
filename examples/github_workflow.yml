# Runs your GPU tests on a machine with no GPU. Copy it to .github/workflows/.
name: kernels
on: [push, pull_request]
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/cache@v4
        with:
          path: |
            ~/.triton/cache
            ~/.cache/kernvet
          key: kernels-${{ github.run_id }}
          restore-keys: kernels-
      # Set the repository's variable KERNVET to the address of a wheel, or to a git+ URL.
      - run: pip install "kernvet[triton] @ $KERNVET" pytest pytest-xdist
        env:
          KERNVET: ${{ vars.KERNVET }}
      - run: pytest -n auto -rs --kernvet-emulate --kernvet-cases 100 --kernvet-seed "$GITHUB_RUN_NUMBER"
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: failing-cases
          path: .pytest_cache/d/kernvet
          include-hidden-files: true
