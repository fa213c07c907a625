# Asks for far more memory than it uses. One frame is a straggler, and two need a retry. In the dashboard,
# U shows its use and its timeline, and once a few frames are done, `a` applies the advice.
#
#   batch-tui submit examples/render.yaml --wait
#   batch-tui usage render
name: render
taskGroups:
  - params: {scene: [forest, harbour, city], frame: 1..12}
    taskSpec:
      computeResource: {cpuMilli: 250, memoryMib: 512}
      maxRetryCount: 1
      retryDelay: 3s
      runnables:
        - script:
            text: |
              exec python3 - "$BATCH_TASK_INDEX" "$BATCH_TASK_RETRY_ATTEMPT" <<'PYTHON'
              import sys, time

              task, attempt = int(sys.argv[1]), int(sys.argv[2])
              tiles = []
              count = 120 if task == 5 else 12 + task * 7 % 9
              for tile in range(count):
                  tiles = [*tiles[-24:], b"x" * 2**21]
                  busy_until = time.process_time() + 0.02 + task % 3 * 0.01
                  while time.process_time() < busy_until:
                      pass
                  time.sleep(0.2)
                  if task in (2, 13) and attempt == 0 and tile == 8:
                      sys.exit("ConnectionError: the texture server did not answer")
                  print(f"\rrendering {100 * (tile + 1) // count}%", end="", file=sys.stderr)
              print(f"wrote {count} tiles")
              PYTHON
