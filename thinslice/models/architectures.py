"""One descriptor for each network architecture. It imports no torch, so that cards and recipes can use it."""

from dataclasses import dataclass

_GENERATOR_KEYS = ("terms", "channels", "blocks", "views")


@dataclass(frozen=True)
class Architecture:
    """What recipes, cards and the training loop need to know of an architecture."""

    class_path: str  # "module:class" in `models.networks`
    keys: tuple[str, ...] = ("depth", "factor", "size")  # of a recipe's [network] table
    any_ratio: bool = False  # whether it is a generator of `network_interface`, or has a fixed factor
    blocks_pattern: str = ".*"
    blocks_description: str = ""
    default_blocks: str = ""
    is_superseded: bool = False  # whether earlier releases shipped it under the names that now mean another
    batch_counts_blocks: bool = True  # whether `batch_size` counts whole blocks, or stacks of `planes` planes


ARCHITECTURES = {
    "separable": Architecture(
        "separable:SeparableGenerator",
        _GENERATOR_KEYS,
        any_ratio=True,
        blocks_pattern=r"( *[oxyz][1-4][oxyz](\*[1-4])?g?(?![^ ])){1,24} *",
        blocks_description='up to 24 blocks such as "y1x z1o o1o*2g"',
        default_blocks="y1x z1o x2y z1z y1x z1o o1o*2g x2y z1o o1o*2",
    ),
    "sliding": Architecture(
        "sliding:SlidingGenerator",
        ("planes", *_GENERATOR_KEYS),
        any_ratio=True,
        blocks_pattern="[1-4]{1,15}",
        blocks_description="up to 15 of the digits 1 to 4",
        default_blocks="12121",
        is_superseded=True,
    ),
    "compact": Architecture(
        "compact:CompactGenerator",
        ("planes", *_GENERATOR_KEYS, "neighbours", "mixer_width"),
        any_ratio=True,
        blocks_pattern="[cpm]{1,64}",
        blocks_description="up to 64 of the letters c, p and m",
        default_blocks="pcpcpmcpcp",
        is_superseded=True,
        batch_counts_blocks=False,
    ),
    "mlp-srgan": Architecture("mlp_srgan:MlpSrganGenerator"),
    "srcnn": Architecture("baselines:SRCNN"),
    "edsr": Architecture("baselines:EDSR"),
    "wdsr": Architecture("baselines:WDSR"),
    "srgan": Architecture("baselines:SRGAN"),
    "esrgan": Architecture("baselines:ESRGAN"),
}
