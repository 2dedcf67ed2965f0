#!/bin/sh
# Makes the logs in the folder above with the real tools, on their mock models. Run it here, outside any git checkout.
set -e
export HF_HUB_OFFLINE=1 HF_DATASETS_OFFLINE=1 PROMPTFOO_DISABLE_TELEMETRY=1 PROMPTFOO_DISABLE_UPDATE=1
python sums.py
for seed in 1 2; do
  lm_eval --model dummy --model_args "model=dummy-$seed" --seed $seed --include_path . --tasks pick,say --log_samples \
    --output_path ../lm-eval
done
promptfoo eval -c promptfoo.yaml --repeat 2 --no-cache --no-share --no-write --no-table -o ../promptfoo.json ../promptfoo.jsonl || true
