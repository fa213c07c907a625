# Leaks memory until it uses twice what it asked for, and is flagged for that.
#
#   batch-tui submit examples/leak.yaml
#   batch-tui why cache
name: cache
taskGroups:
  - taskSpec:
      computeResource: {cpuMilli: 250, memoryMib: 64}
      runnables:
        - script:
            text: |
              exec python3 - <<'PYTHON'
              import time

              cache = []
              for second in range(150):
                  if len(cache) < 40:
                      cache.append(b"x" * 3 * 2**20)
                  print(f"{len(cache)} entries cached")
                  time.sleep(1)
              PYTHON
