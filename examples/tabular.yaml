# The training of tabular.py, for the command line. Try model.width=128 or optimizer.lr=0.003.
model:
  _target_: tabular.RentModel
  width: 64
data:
  _target_: tabular.flats
  count: 4000
task:
  _target_: tabular.rent_task
optimizer:
  name: adam
  lr: 0.01
train:
  epochs: 6
