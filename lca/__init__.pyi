from .evaluation.evaluator import evaluate as evaluate
from .exporting import export as export
from .prediction import predict as predict
from .predictor import load as load
from .quality import measure_quality as measure_quality
from .reproduction.run import reproduce as reproduce
from .settings import TrainSettings as TrainSettings
from .training.run import train as train
