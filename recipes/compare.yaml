# @package _global_
# ttsprune recipe=compare out=FOLDER
# Rebuild the verdict, tables, plots and report from what the folder holds. No model is loaded.
task: compare
