import os

from support import stock_image

# No test asks a registry for the manylinux image.
os.environ["WHEELMATRIX_MANYLINUX_IMAGE"] = stock_image.NAME
