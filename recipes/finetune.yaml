# @package _global_
# Plain fine-tuning: the control for the other recipes, with their steps, batches and noise but no fault.
name: finetune
train: [vision, vlm, expert]
