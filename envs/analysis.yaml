# Every rule but those that load a model. A test keeps these pins in step with pyproject.toml.
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip:
      - chardet==7.7.0
      - clevercsv==0.8.5
      - datasets==5.2.0
      - filelock==4.7.0
      - h5py==3.16.0
      - httpx2==2.18.2
      - huggingface_hub==2.8.0
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - natsort==8.4.0
      - numpy==2.4.6
      - openpyxl==3.1.5
      - pandas==3.1.2
      - pillow==13.0.0
      - pyarrow==27.0.0
      - safetensors==0.8.0
      - scikit-learn==1.9.1
      - scipy==1.17.1
      - seaborn==0.13.2
      - tenacity==9.2.1
      - threadpoolctl==3.8.0
      - tqdm==4.70.2
