# @package _global_
# ttsprune -m recipe=evaluate model.name=ID data.test=gsm8k decode=plain,no_think,concise,budget,early_exit
# Add rows to the table without training: the model itself, model.adapter=FOLDER or evaluate.checkpoint=ID.
task: evaluate
