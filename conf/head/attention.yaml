# Learned weights over the feature map's positions take the place of the average.
name: attention
queries: 1
dropout: null
