# Generated trading cards. Set data.path to use your own images.
path: null
val_fraction: 0.15
test_fraction: 0.15
