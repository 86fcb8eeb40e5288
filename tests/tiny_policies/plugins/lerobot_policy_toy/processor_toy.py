from lerobot.processor import (
    AbsoluteActionsProcessorStep,
    PolicyActionProcessorStep,
    ProcessorStepRegistry,
    RelativeActionsProcessorStep,
    make_default_pre_post_processors,
)


@ProcessorStepRegistry.register("toy_smoother")
class Smoother(PolicyActionProcessorStep):
    last = 0

    def action(self, action):
        self.last = (self.last + action) / 2
        return self.last

    def reset(self):
        self.last = 0

    def transform_features(self, features):
        return features


def make_toy_pre_post_processors(config, dataset_stats=None):
    pre, post = make_default_pre_post_processors(config, dataset_stats)
    if config.habit == "relative":
        pre.steps.insert(-1, relative := RelativeActionsProcessorStep(enabled=True))
        post.steps.insert(1, AbsoluteActionsProcessorStep(enabled=True, relative_step=relative))
    if config.habit == "smooths":
        post.steps.append(Smoother())
    return pre, post
