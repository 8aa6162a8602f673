# EfficientNet-B0 with depth, width and resolution times alpha, beta and gamma to the power phi.
name: efficientnet_scaled
weights: random
