"""Telling a file's format from its first bytes, since its suffix is often wrong."""

import re

from bnnzoo.runtime.errors import InputError

_START = 1 << 20
_BLANK = rb"(\xef\xbb\xbf)?\s*+"

# The first pattern that matches decides. An .ods file is a zip archive too, so the others come first.
_NOT_READ = {
    "an OpenDocument (.ods) file": rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis",
    "a NumPy file": rb"\x93NUMPY|PK\x03\x04.{26}[\w.-]+?\.npy",
    "a bnnzoo model": rb"PK\x03\x04.{26}(rows\.npz|model\.json)",
    "an old .xls workbook, or one with a password": rb"\xd0\xcf\x11\xe0",
    "an ARFF file": _BLANK + rb"(%[^\r\n]*+\s*+)*+(?i:@relation)\s",
    "an SPSS file": rb"\$FL[23]|.{0,200}ASCII SPSS PORT FILE",
    "an R data file (RDS or RData)": rb"RD[ABX][23]\n|[BX]\n\0\0\0[\x02\x03]",
    "a SAS transport file of version 8, or a CPORT file": rb"HEADER RECORD\*{7}LIBV8|\*\*COMPRESSED\*\*",
    "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
    "an HDF5 or netCDF file": rb"\x89HDF|CDF[\x01\x02\x05]",
    "a Feather or Arrow file": rb"ARROW1|FEA1\0|\xff\xff\xff\xff",
    "an Avro file": rb"Obj\x01",
    "an SQLite database": rb"SQLite format",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "a PDF": rb"%PDF",
    "an RTF document": rb"\{\\rtf",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP|BM.{4}\0{4}",
    "a bzip2, xz, zstd, 7z, rar or tar archive": (
        rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar(\0| +\0)"
    ),
    "HTML or XML": _BLANK + rb"(?i:<(\?xml|!doc|!--|html|head|meta|body|div|tabl|svg))",
    "JSON": _BLANK + rb"(\{|\[\s*[\[{\n])",
}
_READ = {
    "xlsx": rb"PK\x03\x04",
    "Parquet": rb"PAR1\x15",
    "Stata": rb"<stata_dta>|[\x66-\x73][\0-\x02]\x01",
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIBRARY",
}


def format_of(data: bytes) -> str:
    """The name of a format that is read, or "text". Any other that is recognised is refused by name."""
    for kind, start in _NOT_READ.items():
        if re.match(start, data[:_START], re.DOTALL):
            raise InputError(f"This is {kind}, not a table that bnnzoo reads. Save the table as CSV or xlsx.")
    return next((kind for kind, start in _READ.items() if re.match(start, data)), "text")
