# The rules that load a model. torch comes from pip: conda would choose a CPU build on a login node.
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip:
      - av==18.1.1
      - filelock==4.7.0
      - h5py==3.16.0
      - huggingface_hub==2.8.0
      - ml_dtypes==0.7.0
      - natsort==8.4.0
      - numpy==2.4.6
      - open_clip_torch==4.3.0
      - pandas==3.1.2
      - pillow==13.0.0
      - protobuf==7.37.1
      - regex==2026.12.28
      - scipy==1.17.1
      - sentence-transformers==6.3.0
      - sentencepiece==0.2.3
      - soxr==1.2.0
      - timm==1.0.32
      - torch==2.14.1
      - torchvision==0.29.1
      - tqdm==4.70.2
      - transformers==5.27.1
