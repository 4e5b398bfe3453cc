#!/usr/bin/env bash
# MLE-bench runs this in the container, as a non-root user. The arguments are more settings.
# The Dockerfile and config.yaml set the variables.
set -uo pipefail
export PATH="$ENGINE_BIN:$PATH"
run=$LOGS_DIR/run

# The harness enforces no time limit. The last hundredth is for copying the results.
timeout --foreground --kill-after=30 "$TIME_LIMIT_SECS" python -m mars_ray run \
  "task.data=$DATA_DIR" "run_dir=$run" "execution.python=$SOLUTIONS_PYTHON" \
  task.sealed_share=0 "budget.time=$((TIME_LIMIT_SECS * 99 / 100))s" "$@" 2>&1 | tee "$LOGS_DIR/agent.log"
status=$?

if [ -f "$run/submission.csv" ]; then
  cp "$run/submission.csv" "$SUBMISSION_DIR/" || status=1
  cp -R "$run/best/." "$CODE_DIR/" || status=1
fi
# The harness copies these folders out of the container, and input/ is the whole data set.
rm -rf "$run/input" "$run/best/input" "$CODE_DIR/input"
exit "$status"
