# Brick, grass or gravel? labels.csv gives each photo's class and split.
# Data: 192 squares cut from three photos (CC0) that come with scikit-image. Each split has its own part of each.
# Model: ResNet-18 (timm, Apache-2.0), a download of 47 MB. Without `freeze`, all of its weights train.
name: photos
data:
  kind: images
  source: photos
  labels: labels.csv
  target: surface
  split: {column: fold}
model: {pretrained: hf://timm/resnet18.a1_in1k, freeze: true}
train: {epochs: 3, augment: {flip: true}}
tpu: {type: v6e-1, spot: true}
budget: {hours: 2, usd: 10}
