#!/usr/bin/env bash
# Install the lowest versions that pyproject.toml allows into a new environment, and take a short
# tour of the commands: check_lowest.sh PYTHON VENV [REQUIREMENT...]. A requirement replaces a pin.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
"$1" -m venv "$2"
bin=$(cd "$2" && pwd)/bin
shift 2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$bin/python" - "$root/pyproject.toml" "$@" >pins.txt <<'PYTHON'
import re, sys, tomllib
project = tomllib.load(open(sys.argv[1], "rb"))["project"]
needs = project["dependencies"] + sum(project["optional-dependencies"].values(), [])
pins = {m[1]: f"{m[1]}=={m[2]}" for need in needs if (m := re.match(r"([\w-]+)>=([\d.]+)", need))}
print(*(pins | {given.partition("=")[0]: given for given in sys.argv[2:]}).values(), sep="\n")
PYTHON
"$bin/pip" install --quiet --constraint pins.txt --editable "$root[export,backbones,heic,dicom,xlsx,parquet]"
PATH=$bin:$PATH

capsctl --help >/dev/null
capsctl train --help >/dev/null
capsctl doctor
python - <<'PYTHON'
import numpy as np, openpyxl, pillow_heif, pydicom, tifffile
from PIL import Image
from sklearn.datasets import load_digits

digits, book = load_digits(), openpyxl.Workbook()
book.active.append(["id", "label", "patient"])
for n, image in enumerate(digits.images[:200].astype(np.uint16)):
    book.active.append([n, f"{digits.target[n]}|{'odd' if digits.target[n] % 2 else 'even'}", f"P{n // 4}"])
    if n == 0:
        pillow_heif.from_pillow(Image.fromarray(image.astype(np.uint8) * 15)).save("0.heic")
    elif n == 1:
        file = pydicom.Dataset()
        file.SOPClassUID = pydicom.uid.CTImageStorage
        file.set_pixel_data(image, "MONOCHROME2", 16)
        file.save_as("1.dcm", enforce_file_format=True)
    else:
        tifffile.imwrite(f"{n}.tif", image, compression="lzw")
book.save("list.xlsx")
PYTHON
capsctl check-data list.xlsx data.multi_label=true --preview seen.png
capsctl train custom data.path=list.xlsx data.multi_label=true train.max_steps=3 --run-dir own
capsctl predict own 0.heic 1.dcm --csv

short="train.max_steps=3 train.batch_size=16 data.test_limit=20"
capsctl train demo $short model.filters=128 data.val_fraction=0.01 --run-dir run
capsctl train --resume run train.max_steps=4
capsctl eval run --attack fgsm --eps 0.1
capsctl reconstruct run
capsctl explain pretrained/mnist 2.tif
capsctl perturb-dims run
capsctl inspect run --limit 4 >/dev/null
capsctl export run --out model.onnx
capsctl report run --out report.html
capsctl sweep demo $short model.name=em model.routing_iterations=2
capsctl train demo $short model.routing=kmeans model.filters=8 model.router.sharpness=1 \
    --plugin "$root/examples/kmeans-router/kmeans_router.py"
for backbone in resnet18 convnext_atto vit_tiny_patch16_224; do
    capsctl summary fast/mnist model.backbone=$backbone model.backbone_side=224 >/dev/null
done
tensorboard --inspect --logdir run >/dev/null
echo "The tour passed with: $(tr '\n' ' ' <pins.txt)"
