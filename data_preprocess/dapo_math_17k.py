#!/usr/bin/env python3
"""Write DAPO-Math-17k as train.parquet, each problem once.

python3 data_preprocess/dapo_math_17k.py [--local_save_dir ~/data/dapo-math-17k] [--local_dataset_path FILE_OR_FOLDER]
"""

from _verlkit import prepare

if __name__ == "__main__":
    prepare("dapo-math-17k")
