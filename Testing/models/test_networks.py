"""The published networks, and importing the authors' checkpoints."""

import zlib

import numpy as np
import pytest
import torch
from scans import make_axial_volume

from thinslice import ThinSliceError, pipeline
from thinslice.models import devices
from thinslice.models.model_file import load_model
from thinslice.models.network_interface import FEATURE_RADIUS
from thinslice.models.networks import mlp_srgan
from thinslice.models.networks.export import export_network
from thinslice.models.networks.factory import build_network
from thinslice.models.recipe import NetworkConfig
from thinslice.settings import UpsampleOptions

EXPECTED = {(0, 0, 0): -0.127735, (1, 100, 37): -0.373188, (2, 255, 255): -0.059379, (0, 131, 200): -0.010454}


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("kind", "depth", "parameters"),
    [
        ("mlp-srgan", 1, 20_901_763),
        ("mlp-srgan", 3, 66_391_236 - 4_693_697),
        ("mlp-srgan", 5, 107_187_012 - 4_693_697),
        ("srcnn", 0, 57_281),
        ("srgan", 0, 1_550_486),
        ("esrgan", 0, 38_549_123),
        ("edsr", 0, 41_900_545),
        ("wdsr", 0, 598_164),
    ],
)
def test_networks_have_expected_parameter_counts(kind, depth, parameters):
    with torch.device("meta"):
        assert count_parameters(build_network(NetworkConfig(kind=kind, depth=depth))) == parameters
        assert count_parameters(mlp_srgan.Discriminator()) == 4_693_697


def make_reference_weights():
    """Return D-1's weights, seeded by each tensor's name, as when the released network's output was recorded."""

    def make_tensor(key, shape):
        noise = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
        values = (
            noise / np.sqrt(np.prod(shape[1:]))
            if len(shape) > 1
            else 1 + 0.1 * noise
            if key.endswith("weight")
            else 0.1 * noise
        )
        return torch.tensor(values, dtype=torch.float32)

    shapes = {key: tensor.shape for key, tensor in mlp_srgan.MlpSrganGenerator().state_dict().items()}
    return {key: make_tensor(key, shape) for key, shape in shapes.items()}


@pytest.fixture(scope="module")
def d1():
    generator = mlp_srgan.MlpSrganGenerator().eval().requires_grad_(False)
    generator.load_state_dict(make_reference_weights())
    return generator


def test_d1_reproduces_the_released_network(d1):
    output = d1(torch.tensor(np.random.RandomState(0).standard_normal((1, 3, 64, 256)), dtype=torch.float32))[0].numpy()
    assert [output[index] for index in EXPECTED] == pytest.approx(list(EXPECTED.values()), abs=1e-4)


def test_d1_has_the_released_keys_and_whole_output(d1, real_data_directory):
    released_shapes = dict(
        line.split("\t")
        for line in (real_data_directory.parent / "reference" / "d1-checkpoint-keys.tsv").read_text().splitlines()
    )
    shapes = {key: "x".join(map(str, tensor.shape)) for key, tensor in d1.state_dict().items()}
    assert shapes == {key: shape for key, shape in released_shapes.items() if not key.startswith("conv1.")}
    output = d1(torch.tensor(np.random.RandomState(0).standard_normal((1, 3, 64, 256)), dtype=torch.float32))
    assert (
        np.abs(
            output[0, :, ::5, ::5].numpy() - np.load(real_data_directory.parent / "reference" / "d1-expected.npy")
        ).max()
        < 1e-4
    )


def test_imported_checkpoint_matches_eager_torch_in_training_orientation(d1, thick_scan, run_cli, tmp_path):
    torch.save(
        {"conv1.weight": torch.zeros(64, 3, 3, 3), "conv1.bias": torch.zeros(64), **d1.state_dict()}, tmp_path / "g.pth"
    )
    assert "D-1" in run_cli("import", tmp_path / "g.pth", tmp_path / "d1.thinslice")
    voxels = np.pad(thick_scan.voxels[:, :, 10:11], [(20, 32), (100, 84), (0, 1)])
    plane = torch.tensor(voxels[::-1, :, 0] / voxels.max())[None, None]
    eager = mlp_srgan.convert_to_grey(d1(mlp_srgan.normalize_for_vgg(plane)))[0, 0].numpy()

    runtime = devices._create_cpu_runtime(load_model(str(tmp_path / "d1.thinslice"), "mlp-srgan"))
    assert np.abs(runtime.run(plane.numpy(), np.array([0, 64, 0, 256]))[0][0, 0] - eager).max() < 1e-4
    result = pipeline.upsample_volume(
        make_axial_volume(voxels), UpsampleOptions(model=tmp_path / "d1.thinslice")
    ).volume.voxels
    head_mask = voxels[:, :, 0].repeat(4, 0) > 100
    assert np.abs(result[:, :, 0] / voxels.max() - np.maximum(eager[::-1], 0))[head_mask].max() < 1e-4
    assert not result[:, :, 1].any()


class Payload:
    def __reduce__(self):
        return pytest.fail, ("a checkpoint ran code",)


@pytest.mark.parametrize("content", [Payload(), {"fc.weight": torch.zeros(2)}, [1, 2]])
def test_only_generator_tensors_are_imported(run_cli_expect_error, thick_scan_file, tmp_path, content):
    torch.save(content, tmp_path / "g.pth")
    assert "Not an MLP-SRGAN generator checkpoint" in run_cli_expect_error("import", tmp_path / "g.pth", tmp_path / "m")
    assert "Not an MLP-SRGAN" in run_cli_expect_error(
        "upsample", thick_scan_file, tmp_path / "out.nii", "--model", tmp_path / "g.pth"
    )


@pytest.mark.parametrize("factor", [2, 3, 6])
def test_mlp_srgan_upsamples_only_rows_at_any_factor(factor):
    with torch.device("meta"):
        assert mlp_srgan.MlpSrganGenerator(1, factor, (8, 16))(torch.zeros(2, 3, 8, 16)).shape == (2, 3, 8 * factor, 16)


@pytest.mark.parametrize(("size", "factor"), [((8, 16), 4), ((8, 16), 2.5), ((32, 128), 4)])
def test_tiles_blend_and_other_ratios_are_resampled(thick_scan, tmp_path, size, factor):
    """A network that only interpolates must give interpolation, however it is tiled or padded."""
    config = NetworkConfig(kind="srcnn", size=size)
    network = build_network(config).requires_grad_(False)
    for layer in list(network.core)[1::2]:
        torch.nn.init.dirac_(layer.weight)
        layer.bias.zero_()
    export_network(network, config, {"description": ""}, tmp_path / "m")
    scan = make_axial_volume(100 + thick_scan.voxels[:, :, :6].repeat(2, 0) / 8)
    result, baseline = (
        pipeline.upsample_volume(scan, options).volume
        for options in (UpsampleOptions(model=tmp_path / "m", factor=factor), UpsampleOptions("bicubic", factor=factor))
    )
    assert result.grid.matches_grid(baseline.grid)
    assert np.abs(result.voxels - baseline.voxels).max() < 4


@pytest.mark.parametrize(
    ("kind", "blocks"),
    [
        *(("sliding", blocks) for blocks in ("1", "12121", "34")),
        *(("separable", blocks) for blocks in ("o1o", "y1x z1o x2y z1z o1o*2g", "y3y*2g x1z", "y4y y4o*3 o2y*2g")),
    ],
)
def test_streamed_forward_matches_block_forward_and_stays_within_halos(kind, blocks):
    torch.manual_seed(0)
    network = build_network(NetworkConfig(kind=kind, channels=8, blocks=blocks))
    torch.nn.init.normal_(network.head.weight)
    slice_halo, pixel_halo = network.halos
    step, neighbours = network.planes, network.neighbours
    geometry = torch.rand(1, 7)
    planes = torch.rand(1, 14 * step + 2 * neighbours, 2 * slice_halo + 5, 2 * pixel_halo + 5, requires_grad=True)
    states = [torch.zeros(1, channels, *planes.shape[2:]) for channels in network.state_channels]
    outputs = []
    for first in range(0, 14 * step, step):
        output, *states = network(planes[:, first : first + step + 2 * neighbours], geometry, *states)
        outputs.append(output)
    warm_up = 2 * (neighbours - FEATURE_RADIUS)
    output = torch.cat(outputs, 1)[:, warm_up:]
    expected = network.forward_block(planes.transpose(1, 2), geometry).permute(0, 3, 1, 2, 4)
    assert torch.allclose(output, expected[:, neighbours + warm_up : -neighbours], atol=1e-4)
    output[:, :, slice_halo + 2, :, pixel_halo + 2].square().sum().backward()
    assert planes.grad[..., 2:-2, 2:-2].count_nonzero() == planes.grad.count_nonzero() > 0


@pytest.mark.parametrize("blocks", ["", "y1", "a1o", "y5x", "y1xz1o", "o1o*9", "o1o " * 25])
def test_misspelled_separable_blocks_are_refused(blocks):
    with pytest.raises(ThinSliceError, match="blocks must be"):
        NetworkConfig(kind="separable", blocks=blocks)


@pytest.mark.parametrize("blocks", ["c", "pcpcpmcpcp", "cmcccccmc"])
def test_compact_receptive_field_stays_within_halos(blocks):
    torch.manual_seed(0)
    network = build_network(NetworkConfig(channels=8, mixer_width=8, blocks=blocks))
    torch.nn.init.normal_(network.head.weight)
    planes = torch.rand(1, 6, 64, 208, requires_grad=True)
    (slice_halo, pixel_halo) = network.halos
    network(planes, torch.zeros(1, 7))[:, :, 28:36, :, 96:112].square().sum().backward()
    inside = planes.grad[..., 28 - slice_halo : 36 + slice_halo, 96 - pixel_halo : 112 + pixel_halo]
    assert inside.count_nonzero() == planes.grad.count_nonzero() > 0
