#!/usr/bin/env python3
"""Write AIME 2024 as test.parquet, each problem once.

python3 data_preprocess/aime_2024.py [--local_save_dir ~/data/aime-2024] [--local_dataset_path FILE_OR_FOLDER]
"""

from _verlkit import prepare

if __name__ == "__main__":
    prepare("aime-2024")
