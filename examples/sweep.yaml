# A parameter sweep, which fits a curve by gradient descent with each model, learning rate and seed. The
# highest rate diverges, and the failure group says so. In the dashboard, R compares the results.
#
#   batch-tui submit examples/sweep.yaml --wait
#   batch-tui results sweep --metric loss --sort loss
name: sweep
taskGroups:
  - params:
      model: [line, cubic, quintic]
      rate: [0.1, 0.5, 2.5]
      seed: 1..3
    parallelism: 4
    taskSpec:
      computeResource: {cpuMilli: 500, memoryMib: 256}
      runnables:
        - script:
            text: |
              exec python3 - {model} {rate} {seed} <<'PYTHON'
              import math, random, sys, time

              degree = {"line": 1, "cubic": 3, "quintic": 5}[sys.argv[1]]
              rate = float(sys.argv[2])
              random.seed(int(sys.argv[3]))
              xs = [random.uniform(-1, 1) for _ in range(200)]
              rows = [([x**n for n in range(degree + 1)], math.sin(2 * x)) for x in xs]
              weights = [random.gauss(0, 1) for _ in range(degree + 1)]

              def error(row):
                  return sum(w * x for w, x in zip(weights, row[0])) - row[1]

              for epoch in range(1, 11 + 6 * degree):
                  batch = [(error(row), row[0]) for row in random.sample(rows, 12)]
                  weights = [w - rate * sum(e * x[n] for e, x in batch) / 12 for n, w in enumerate(weights)]
                  loss = sum(error(row) ** 2 for row in rows) / len(rows)
                  if loss > 100:
                      raise FloatingPointError(f"diverged after {epoch} epochs")
                  accuracy = sum(abs(error(row)) < 0.2 for row in rows) / len(rows)
                  print(f"epoch {epoch}  loss={loss:.4f}  accuracy={accuracy:.3f}")
                  time.sleep(0.1)
              PYTHON
