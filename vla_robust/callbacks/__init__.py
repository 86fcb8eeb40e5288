"""Run-time methods: labelled stacks of callbacks."""
