#!/usr/bin/env python3
"""Write MATH as train.parquet and test.parquet. Called math.py, this file would hide Python's own module.

python3 data_preprocess/math_dataset.py [--local_save_dir ~/data/math] [--local_dataset_path FOLDER]
"""

from _verlkit import prepare

if __name__ == "__main__":
    prepare("math")
