#!/usr/bin/env python3
"""Write Geometry3K, with its images, as train.parquet and test.parquet.

python3 data_preprocess/geo3k.py [--local_save_dir ~/data/geo3k] [--local_dataset_path FOLDER]
"""

from _verlkit import prepare

if __name__ == "__main__":
    prepare("geo3k")
