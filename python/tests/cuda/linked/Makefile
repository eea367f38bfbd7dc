linked: main.cu other.cu
	nvcc -arch=native -rdc=true $^ -o $@
