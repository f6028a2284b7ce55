"""A region's embedding is the backbone's own head over that region's patches."""

import pytest
import timm
import torch

from attrbank.core.regions import embedding_columns, region_rows
from attrbank.network.tower import striped_features

ROWS_OF_12 = [slice(0, 12), slice(0, 3), slice(2, 7), slice(6, 12), slice(10, 12)]


def test_regions_scale_to_any_grid():
    assert region_rows(12) == ROWS_OF_12
    assert region_rows(4) == [slice(0, 4), slice(0, 1), slice(0, 3), slice(2, 4), slice(3, 4)]
    assert region_rows(1) == [slice(0, 1)] * 5


def test_stripes_have_the_whole_embedding_alone():
    assert embedding_columns("stripes", 70, 10) == [slice(0, 10)]


@pytest.mark.parametrize(
    "options", [{"global_pool": "map", "class_token": False}, {"global_pool": "map"}, {"global_pool": "token"}]
)
@torch.no_grad()
def test_regions_follow_the_striped_feature(options):
    torch.manual_seed(0)
    backbone = timm.create_model("test_vit", num_classes=0, img_size=(192, 48), **options).eval()
    for parameter in backbone.parameters():
        parameter += 0.2 * torch.randn_like(parameter)  # biases start at zero, which would hide a lost one
    images = torch.randn(3, 3, 192, 48)
    striped, pooled = (striped_features(backbone, images, pooling)[0] for pooling in ("stripes", "regions"))
    torch.testing.assert_close(pooled[:, : striped.shape[1]], striped, atol=1e-4, rtol=1e-4)

    patches = backbone.forward_features(images)[:, -36:].unflatten(1, (12, 3))
    columns = embedding_columns("regions", pooled.shape[1], 64)
    assert columns[1].start == striped.shape[1]
    for rows, part in list(zip(ROWS_OF_12, columns, strict=True))[1:]:
        tokens = patches[:, rows].flatten(1, 2)
        expected = backbone.attn_pool(tokens) if backbone.attn_pool else tokens.mean(dim=1)
        torch.testing.assert_close(pooled[:, part], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["test_resnet", "swin_tiny_patch4_window7_224"])
@torch.no_grad()
def test_the_regions_of_a_feature_map_are_its_rows(name):
    options = {"img_size": (384, 96), "depths": (1, 1, 1, 1)} if "swin" in name else {}
    backbone, images = timm.create_model(name, num_classes=0, **options).eval(), torch.randn(2, 3, 384, 96)
    pooled, last = striped_features(backbone, images, "regions")
    feet = embedding_columns("regions", pooled.shape[1], last.shape[1])[-1]
    torch.testing.assert_close(pooled[:, feet], last[:, :, 10:].mean(dim=(2, 3)), atol=1e-4, rtol=1e-4)
