"""``python -m tests.files.record`` writes the stored models that are missing. None is rewritten."""

import jaxlearn as jl
from jaxlearn.files.storage import FORMAT
from tests.subjects import LEARNERS, STORED, Subject

if __name__ == "__main__":
    for name in LEARNERS:
        path = STORED / f"format-{FORMAT}" / f"{name}.safetensors"
        if not path.exists():
            subject = Subject(name)
            model = subject.plain()
            path.parent.mkdir(exist_ok=True)
            jl.save(path, [subject.learner, model, subject.X_new, subject.scores(model)])
