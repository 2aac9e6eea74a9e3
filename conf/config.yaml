# Every setting, with its default. Later entries of `defaults` win, and the command line wins over all.
defaults:
  - _self_
  - model: auto
  - data: gsm8k
  - launch: single
  - decode: plain
  - objective: sft
  - method: tts
  - recipe: null
  - optional protocol: ${method}  # a baseline's published training replaces the recipe's
  - override hydra/job_logging: none

task: train  # shorten, train, prune, grpo, evaluate, score, reprompt, steer, compare, doctor, status or clean
out: out  # everything that a run writes; runs that share it share their finished stages
seed: 0  # seeds sampling, perturbation and training
rate: 0.5  # the share removed, from 0 up to but not including 1
match: null  # in place of `rate`: a trained arm in `out`, whose rows this one's are made as long as
name: null  # for this arm in tables and plots
rate_unit: steps  # or tokens: what `rate` is a share of, for methods that rank steps
rounds: 1  # how often to generate, prune and train, each time with the adapter so far
traces: null  # a file of questions, gold answers and responses, in place of generating them
max_traces: null  # use only the first rows of that file
compressor: microsoft/llmlingua-2-xlm-roberta-large-meetingbank  # for TokenSkip
export: false  # also save the model with the adapter merged in
export_rows: false  # also save the training rows as a `datasets` folder, in TRL's conversational form
dry_run: false  # print the plan and do no work

model:
  name: ???  # a Hub id or a local folder
  revision: null
  adapter: null  # a PEFT adapter to score or evaluate with
  adapter_scale: 1.0  # multiplies the adapter when evaluating and exporting
  dtype: auto  # bfloat16 where the device multiplies it natively, else float32
  quantize: null  # or int8: faster linear layers on a CPU; or nf4: QLoRA
  attn_implementation: null  # for transformers; null is its choice, but flex_attention to fine-tune gpt-oss on a GPU
  trust_remote_code: false
  system: null  # null leaves it to the chat template
  instruction: 'Please reason step by step, and put your final answer within \boxed{}.'  # follows each question
  template_kwargs: {}  # for the chat template, such as enable_thinking
  markers: null  # [opening, closing] text of the reasoning, where the template does not show it
  # For training traces and evaluation. Temperature 0 is greedy.
  sampling: {temperature: 0.6, top_p: 0.95, top_k: null, presence_penalty: 0.0}
  cue: "\nThe final result is \\boxed{"  # makes the model answer early
  merged_brace: true  # count every token that closes the answer, such as `}.`; false counts only `}`
  lora_targets: []  # module names; empty means every linear layer that can take an adapter
  lora_parameters: []  # fused expert weights, which are not modules

data:
  train: ???  # a benchmark's name, a Hub data set (ID, ID:SPLIT or ID:CONFIG:SPLIT), a local file, or a list
  test: null  # the same; null holds problems out of data.train
  train_size: 400  # problems to generate responses for; null is all
  test_size: 500  # problems from each test set; null is all, or half of a set that also trains
  validation_size: 0  # further problems from each test set, to choose settings on; at most a quarter of it
  evaluate_on: test  # or validation
  seed: 0  # chooses the problems; apart from `seed`, so that all seeds share a test set
  columns:  # where the usual names do not fit; `none` reads no reasoning, choices, context or group
    question: null
    answer: null
    response: null
    reasoning: null
    choices: null  # the options of a multiple-choice question
    context: null  # a passage that goes before the question
    group: null  # results are broken down by it; null takes `level` where there is one

grader:
  function: null  # MODULE.FUNCTION, called as function(response, problem) -> bool, in place of our grader
  timeout: 60  # seconds for each call

shorten:
  tolerance: 0.02  # the accuracy that may be given up; recipe=compare uses it too
  max_tokens: null  # how far evaluate.max_tokens may be raised for base to finish; null is four times its value
  candidates:  # each is written as on the command line; one with `method=` is trained
    - decode=no_think
    - decode=budget
    - decode=early_exit
    - method=tts_core rate=0.35
    - method=tts_core rate=0.35 model.adapter_scale=0.5
    - method=tts_core rate=0
    - method=st_icl

generate:
  max_tokens: 8192
  engine: auto  # vllm if it is installed and model.quantize is null, else transformers; or server
  batch_size: 32  # transformers only
  vllm: {}  # further arguments for vllm.LLM
  server:  # for engine=server
    url: null  # an OpenAI-compatible server, such as http://127.0.0.1:8000/v1
    model: null  # its name for the model; null is model.name
    api_key_env: null  # the environment variable that holds its key
    timeout: 3600  # seconds for each try, which may be a whole response
    retries: 3
    concurrency: 32

score:
  draws: 1  # perturbations averaged for each step
  pass_tokens: null  # tokens in one pass; null is 8,192 on a GPU and 2,048 on a CPU
  attention: auto  # flex on a GPU, blocked elsewhere
  perturber:  # a second model that rewrites the steps without a number, which are otherwise dropped
    model: null  # a Hub id or folder; with `url`, the server's name for it
    url: null  # an OpenAI-compatible server, such as http://127.0.0.1:8000/v1
    api_key_env: null  # the environment variable that holds its key
    max_tokens: 256
    timeout: 60  # seconds for each try
    retries: 3
    concurrency: 4
    request: {}  # further fields for the server; null removes one of ours

sft:
  examples: 300  # correct responses to train on; null is all
  epochs: 5
  steps: null  # in place of epochs
  batch_size: 16  # global: over all processes and accumulation
  learning_rate: 1e-4
  schedule: cosine  # or linear, constant_with_warmup
  warmup: 0.05  # share of the steps
  max_length: 16384  # longer rows are dropped and counted, never cut
  lora: {rank: 32, alpha: 32, dropout: 0.0}  # +sft.lora.KEY goes to PEFT's LoraConfig
  trainer: {}  # +sft.trainer.KEY goes to TRL's config
  router_loss: 0.0  # weight of a mixture of experts' balancing loss
  share_prefix: false  # run what a micro-batch's rows start with once: a system prompt, a preference's prompt; needs full attention
  micro_batch_size: 1  # at most this many rows in one pass of one process
  activation_checkpointing: true
  checkpoint_steps: 20

grpo:
  reward: tts  # or its controls: correctness, length
  score_with: policy  # or base, the model without its adapter
  adapter: null  # an SFT adapter to start from
  steps: 200
  prompts: 8  # in each step, over all processes
  generations: 8  # for each prompt
  max_tokens: ${generate.max_tokens}
  temperature: 1.0
  engine: transformers  # or vllm: what writes the rollouts
  vllm_memory: 0.3  # vLLM's share of each GPU, for its copy of the weights and its cache
  learning_rate: 1e-5
  beta: 0.0  # weight of the KL penalty
  router_loss: ${sft.router_loss}
  lora: {rank: "${oc.select:sft.lora.rank,32}", alpha: "${oc.select:sft.lora.alpha,32}", dropout: 0.0}
  trainer: {}
  micro_batch_size: 1
  activation_checkpointing: true
  checkpoint_steps: 10

reprompt:
  rates: [0.1, 0.3, 0.5, 0.7, 0.9]
  hide_answer: false  # first remove the steps that state the answer
  baselines: [concise, word_limit, llmlingua]

steer:
  alpha: 0.9  # high steps have at least this TTS
  beta: 0.0  # low steps have at most this TTS, plus the tolerance
  tolerance: 1e-4
  quantile: null  # in place of those three: the share of steps taken from each end
  min_steps: 10  # on each side
  bands: [0.005, 0.03, 0.3, 0.7]  # edges of the threshold ablation's ranges; one with too few steps is left out
  directions: null  # a directions.safetensors to test, in place of extracting one
  strength: 1.0  # multiplies the direction
  cases_per_trace: 8  # for each test, drawn at random
  layer_stride: 1

evaluate:
  max_tokens: ${generate.max_tokens}
  samples: 1  # for each problem; accuracy is their mean
  base: true  # false leaves the untuned model out of a tuned one's job, and goes by its record in out/results
  checkpoint: null  # for recipe=evaluate: a whole tuned model, to compare with model.name as its base

launch:
  strategy: ???
  processes: 1  # on each node
  gpus_per_model: 1  # GPUs that one copy of the model is spread over, for generation and scoring
  offload: false  # keep optimiser state, and under zero3 the weights, in CPU memory
  nodes: 1
  spawn: null  # a command that runs its arguments once on each node, such as srun
  address: null  # of the first node
  port: 29400

report:
  against: []  # arms besides base that every arm is compared with, such as random or no_think

push:  # each takes OWNER/NAME on the Hub; nothing else is uploaded there
  adapter: null
  model: null  # the merged model
  rows: null  # the training rows
  private: true

wandb:
  mode: null  # online, offline or disabled; null follows W&B's own settings, and is offline without a login
  project: ${oc.env:WANDB_PROJECT,ttsprune}
  entity: null
  group: null  # null is one group for each `out`
  upload: []  # what goes besides settings and figures: any of problems, rows, adapter

hydra:
  run:
    dir: ${out}/commands/${now:%Y%m%d-%H%M%S}-${pid:}
  sweep:
    dir: ${hydra.run.dir}
  output_subdir: null
  job:
    name: ttsprune
  callbacks:
    invocation:
      _target_: train.config.command.Invocation
  help:
    app_name: ttsprune
    template: |
      ttsprune: train a reasoning model on its own pruned reasoning.

        ttsprune recipe=demo task=shorten
        ttsprune recipe=shorten model=qwen3_4b data.train=problems.csv
        ttsprune task=status out=FOLDER
        ttsprune recipe=score traces=FILE model.name=ID
        ttsprune -m recipe=evaluate model.name=ID data.test=gsm8k decode=plain,no_think,budget
        ttsprune recipe=reprompt, recipe=steer or recipe=grpo
        ttsprune -m recipe=paper method=tts,tokenskip,st_icl rate=0.3,0.5,0.7 launch=zero3 launch.processes=8

      Choose from each group with GROUP=NAME:

      $APP_CONFIG_GROUPS
      Main keys:
        out               folder for all that a run writes; runs that share it share finished stages
        rate              the share removed, from 0 up to but not including 1
        seed              seeds sampling, perturbation and training
        model.name        a Hub id or a local folder
        data.train        a benchmark's name, a Hub data set or a local file
        data.test         the same, or a list of them
        traces            a file of questions, gold answers and responses, in place of generating them
        launch.processes  processes on each node
        dry_run           true prints the plan and does no work
        wandb.mode        online, offline or disabled

      -m sweeps over comma-separated values. --cfg job prints every key.
