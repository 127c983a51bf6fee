from .evaluation.evaluator import evaluate as evaluate
from .settings import TrainSettings as TrainSettings
from .training.trainer import train as train
from .quality import measure_quality as measure_quality
