import struct
from pathlib import Path

import numpy as np
import pytest

from capsctl.data.clouds.files import read_shape
from capsctl.data.clouds.sampling import Shape
from capsctl.errors import UserError

from helpers import cli, refused

POINTS = np.array([[0, 0, 0], [1.5, 0, 0], [1.5, 2, 0], [0, 2, -0.25]])
LINES = "0 0 0\n1.5 0 0\n1.5 2 0\n0 2 -0.25\n"
PLY = "ply\nformat {} 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
FACE = "element face 1\nproperty list uchar int vertex_indices\n"
VERTICES = "".join(f"v {line}\n" for line in LINES.splitlines())
CLOUDS = {
    "plain.xyz": LINES,
    "windows.XYZ": "\ufeff" + LINES.replace("\n", "\r\n"),
    "mac.xyz": LINES.replace("\n", "\r"),
    "utf16.xyz": LINES.encode("utf-16"),
    "header.xyz": "x,y,z\n" + LINES.replace(" ", ","),
    "spaced.xyz": "//X Y Z\n# a scan\n\n" + LINES.replace(" ", ", "),
    "german.xyz": LINES.replace(" ", ";").replace(".", ","),
    "tabs.xyz": LINES.replace(" ", "\t").replace(".", ","),
    "counted.pts": "4\n" + LINES.replace("\n", " 255 0 0\n"),
    "numbered.xyz": "id,z,y,x\n1,0,0,0\n2,0,0,1.5\n3,0,2,1.5\n4,-0.25,2,0\n,,,\n",
    "quoted.xyz": '"0","0","0"\n"1.5","0","0"\n"1.5","2","0"\n"0","2","-0.25"\n',
    "titled.xyz": "Scan 2026-12-30 12:00\n# the points as x y z\n" + LINES,
    "holes.xyz": "nan nan nan\n" + LINES,
    "text.ply": PLY.format("ascii") + "end_header\n" + LINES,
    "binary.ply": (PLY.format("binary_big_endian") + "end_header\n").encode()
    + struct.pack(">12f", *POINTS.ravel()),
    "points.obj": VERTICES,
    "points.off": "OFF\n4 0 0\n" + LINES,
}
MESHES = {
    "quad.off": f"OFF\n# a comment\n4 1 0\n{LINES}4 0 1 2 3\n",
    "modelnet.off": f"OFF4 2 0\n{LINES}3 0 1 2\n3 0 2 3\n",
    "quad.obj": f"mtllib absent.mtl\n{VERTICES}vn 0 0 1\nusemtl a\nf 1//1 2//1 3//1 4//1\n",
    "materials.obj": f"{VERTICES}usemtl a\nf 1 2 3\nusemtl b\nf 1 3 4\n",
    "quad.ply": PLY.format("ascii") + FACE + f"end_header\n{LINES}4 0 1 2 3\n",
}
BROKEN = {
    "empty.xyz": ("", "holds no points"),
    "molecule.xyz": ("2\nhydrogen\nH 0 0 0\nH 0 0 0.7\n", "line 3: 'H 0 0 0' is not a point"),
    "first.xyz": ("n/a 1 2\n" + LINES, "line 1"),
    "cut.xyz": (LINES + "1 2", "line 5"),
    "word.xyz": (LINES + "1 2 x", "line 5"),
    "dot.xyz": ("1 2 3\n1 2 3\n", "no two different points"),
    "noise.ply": ("hello", "cannot be read"),
    "face.off": (f"OFF\n4 1 0\n{LINES}3 0 1 9\n", "cannot be read"),
    "photo.png": ("", "no point cloud"),
}


def read(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_shape(Path(name), name)


@pytest.mark.parametrize("name", CLOUDS)
def test_a_cloud_as_people_save_it(name):
    shape = read(name, CLOUDS[name])
    assert shape.faces is None and shape.points.tolist() == POINTS.tolist()


@pytest.mark.parametrize("name", MESHES)
def test_a_mesh_keeps_its_vertices_in_order_and_is_sampled_over_its_surface(name):
    shape = read(name, MESHES[name])
    assert shape.points.tolist() == POINTS.tolist()
    np.testing.assert_allclose(shape.sample(2000).mean(0)[:2], [0.75, 1], atol=0.05)


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named_with_its_fault(name):
    with pytest.raises(UserError, match=f"{name}.*{BROKEN[name][1]}"):
        read(name, BROKEN[name][0])


def test_triangles_get_points_by_their_areas_and_evenly():
    corners = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 5], [3, 0, 5], [0, 1, 5.0]])
    points = Shape(corners, np.array([[0, 1, 2], [3, 4, 5]])).sample(4000)
    small = points[points[:, 2] == 0]
    assert len(small) == pytest.approx(1000, abs=90) and small.sum(1).max() <= 1
    assert (small.sum(1) < 0.5).mean() == pytest.approx(0.25, abs=0.05)


def test_voxels_give_their_surface_and_arrays_may_lie_either_way():
    grid = np.pad(np.ones((6, 6, 6), int), 2)
    from_middle = np.abs(read_shape(grid, "cube").points - 5).max(1)
    assert from_middle.min() >= 2 and from_middle.max() <= 3
    cloud = np.random.default_rng(0).random((20, 6))  # with normals
    assert read_shape(cloud.T, "").points.tolist() == cloud[:, :3].tolist()


def write_shapes(layout):
    random = np.random.default_rng(0)
    for split, count in (("train", 4), ("test", 1)):
        for label in ("car", "boat"):
            for number in range(count):
                path = Path("data", layout.format(split, label), f"{split}{label}{number}.xyz")
                path.parent.mkdir(parents=True, exist_ok=True)
                np.savetxt(path, random.random((9, 3)))


@pytest.mark.parametrize("layout", ["{0}/{1}", "ModelNet/{1}/{0}", "{1}", ""])
def test_folders_give_splits_and_classes(layout):
    write_shapes(layout)
    report = cli("check-data", "data", "data.input=points", "--json").json
    assert report["classes"] == (["boat", "car"] if layout else [])
    assert len(report["files"]) == 10 and report["counts"]["test"] == 2
    for file in report["files"]:
        name = Path(file["path"]).name
        assert all(label in name for label in file["labels"])
        assert "{0}" not in layout or (file["split"] == "test") == name.startswith("test")


def test_what_is_wrong_in_a_folder_is_said():
    write_shapes("{0}/{1}")
    Path("data/test/car/copy.xyz").write_text(Path("data/train/car/traincar0.xyz").read_text())
    Path("data/train/car/z.xyz").write_text("0 0\n1 1\n")
    check = ["check-data", "data", "data.input=points", "data.val_fraction=0"]
    assert "z.xyz is in 2-D, and the run's shapes are in 3-D" in refused(*check)
    report = cli(*check, "data.skip_unreadable=true", "--json").json
    assert [Path(row["path"]).name for row in report["skipped"]] == ["z.xyz"]
    assert "copies of training shapes" in report["warnings"][-1]
    assert "data.image_size is for images" in refused(*check, "data.image_size=9")
    np.savez("images.npz", images=np.random.default_rng(0).random((9, 28, 28)))
    assert "A cloud is [points,2]" in refused("check-data", "images.npz", "data.input=points")
