"""What PyInstaller cannot see: templates, modules imported by name, and the versions in a log."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

hiddenimports = collect_submodules("sparsepath", lambda name: "pyinstaller" not in name)
datas = collect_data_files("sparsepath")
for library in ("numpy", "scipy", "llvmlite", "optuna"):
    datas += copy_metadata(library)
