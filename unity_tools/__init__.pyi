from .ingest import ingest_unity as ingest_unity
from .ingest import open_capture as open_capture
from .rig import write_rig as write_rig
