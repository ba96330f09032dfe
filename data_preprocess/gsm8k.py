#!/usr/bin/env python3
"""Write GSM8K as train.parquet and test.parquet.

python3 data_preprocess/gsm8k.py [--local_save_dir ~/data/gsm8k] [--local_dataset_path FOLDER]
"""

from _verlkit import prepare

if __name__ == "__main__":
    prepare("gsm8k")
