# mmsegmentation through mmdeploy, which gives class ids.
decoder: class-ids
image: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
walkable: [sidewalk, pavement]
