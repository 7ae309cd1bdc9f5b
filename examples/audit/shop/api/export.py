import subprocess


def archive(folder):
    subprocess.run(f"tar czf export.tgz {folder}", shell=True, check=True)
