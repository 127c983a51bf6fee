from .evaluation.evaluate import evaluate as evaluate
from .evaluation.quality import measure_quality as measure_quality
from .inference.export import export as export
from .inference.predict import predict as predict
from .inference.predictor import load as load
from .reproduction.reproduce import reproduce as reproduce
from .settings import TrainSettings as TrainSettings
from .training.train import train as train
