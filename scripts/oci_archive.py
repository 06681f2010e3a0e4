"""Writes folders as the layers of an image: an OCI image layout in a tar file, which `docker load` also reads."""

import gzip
import hashlib
import io
import json
import tarfile

_MEDIA = "application/vnd.oci.image"


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _blob_path(digest):
    return f"blobs/{digest.replace(':', '/')}"


def _normalized(entry):
    """Root's, readable by all and never setuid, whoever built it, when, and with whatever umask."""
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o1777 if entry.name == "tmp" else 0o755 if entry.isdir() or entry.mode & 0o100 else 0o644
    return entry


def _layer(folder):
    with io.BytesIO() as content:
        with tarfile.open(fileobj=content, mode="w") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=_normalized)
        return content.getvalue()


def write_image(path, name, architecture, config, folders):
    """`name` is `repository:tag`, and `config` has such keys as `User` and `Cmd`."""
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        files[_blob_path(digest := _digest(content))] = content
        return {"mediaType": f"{_MEDIA}.{kind}", "digest": digest, "size": len(content)}

    layers, diff_ids = [], []
    for content in map(_layer, folders):
        diff_ids.append(_digest(content))
        layers.append(blob("layer.v1.tar+gzip", gzip.compress(content, compresslevel=6, mtime=0)))
    platform = {"architecture": architecture, "os": "linux"}
    settings = blob("config.v1+json", platform | {"config": config, "rootfs": {"type": "layers", "diff_ids": diff_ids}})
    manifest = {"schemaVersion": 2, "mediaType": f"{_MEDIA}.manifest.v1+json", "config": settings, "layers": layers}
    names = {
        "org.opencontainers.image.ref.name": name.partition(":")[2],
        "io.containerd.image.name": f"docker.io/library/{name}",
    }
    listed = blob("manifest.v1+json", manifest) | {"platform": platform, "annotations": names}
    index = {"schemaVersion": 2, "mediaType": f"{_MEDIA}.index.v1+json", "manifests": [listed]}
    config_path, *layer_paths = (_blob_path(each["digest"]) for each in (settings, *layers))
    files["index.json"] = json.dumps(index).encode()
    files["manifest.json"] = json.dumps([{"Config": config_path, "RepoTags": [name], "Layers": layer_paths}]).encode()
    draft = path.with_suffix(".draft")
    with tarfile.open(draft, "w") as archive:
        for member, content in files.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    draft.replace(path)
