#!/bin/bash
# scripts/study_thinking.sh [SETTING...]
# The thinking model's tables in docs/results.md, from the files of scripts/study_files.py. It resumes where it was stopped.
# The published records came from these arms run in pieces, not from this script run whole.
set -euo pipefail
common=(-m recipe=thinking "$@")

gsm8k=("${common[@]}" data.test=study/gsm8k_confirmation.jsonl)
math=("${common[@]}" data.test=study/math500_confirmation.jsonl data.test_size=150 evaluate.max_tokens=8192)
responses=traces=study/mixed_responses.jsonl
ttsprune "${gsm8k[@]}" data.test_size=600 $responses name=mixed
ttsprune "${gsm8k[@]}" data.test_size=600 task=evaluate decode=no_think,early_exit
ttsprune "${gsm8k[@]}" data.test_size=200 $responses method=tts rate=0.5 name=tts_mixed
ttsprune "${gsm8k[@]}" data.test_size=200 $responses method=tokenskip rate=0.5
ttsprune "${gsm8k[@]}" data.test_size=200 traces=study/mixed_seed1_responses.jsonl seed=1 name=mixed_seed1
ttsprune "${math[@]}" $responses name=mixed
ttsprune "${math[@]}" task=evaluate decode=no_think

# The development and held-out problems together. Their arms draw fresh training responses.
held_out=("${common[@]}" data=gsm8k data.seed=1 data.test_size=200)
trained=("${held_out[@]}" data.train_size=48 generate.max_tokens=1024)
ttsprune "${held_out[@]}" task=evaluate decode=plain,no_think,concise,early_exit
ttsprune "${held_out[@]}" task=evaluate decode=budget decode.options.tokens=320
ttsprune "${trained[@]}" method=random rate=0.93
ttsprune "${trained[@]}" method=core_random
ttsprune "${trained[@]}" seed=0,1
