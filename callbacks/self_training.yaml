# SALT's control, which learns from the policy's own present chunk.
- callback: vla_robust.callbacks:SelfTraining
