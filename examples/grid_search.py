"""A scikit-learn search for a classifier of digits, with its fits on zrt's processes."""

import joblib
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.svm import SVC

import zrt

images, digits = load_digits(return_X_y=True)
train_images, test_images, train_digits, test_digits = train_test_split(
    images, digits, random_state=0
)
search = GridSearchCV(SVC(), {"C": [1, 10], "gamma": [1e-4, 1e-3, 1e-2]}, cv=3, n_jobs=-1)

zrt.register_joblib()
with joblib.parallel_config(backend="zrt"):
    search.fit(train_images, train_digits)

print("best:", search.best_params_)
print(f"accuracy on unseen images: {search.score(test_images, test_digits):.3f}")
